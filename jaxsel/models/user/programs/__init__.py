"""All reading of jaxprs, the programs that users' functions are traced to."""
