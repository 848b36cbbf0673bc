"""`fit`: from a file to a model that is ready to use, through the ordinary stages."""
