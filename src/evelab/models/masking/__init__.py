"""How the shares of a secret combine, with their masks known or hidden."""
