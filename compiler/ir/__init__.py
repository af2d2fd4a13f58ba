"""A scalar intermediate representation of a graph, from which bytecode is generated."""
