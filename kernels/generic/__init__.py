"""Updates that evaluate a conditional density from bytecode."""
