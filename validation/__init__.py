"""jaxsel beside R: the tables of docs/validation.md, and the commands of the phrase book."""
