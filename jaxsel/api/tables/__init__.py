"""Tables for papers: several results side by side, as text, HTML, LaTeX or a spreadsheet."""
