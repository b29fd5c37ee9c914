"""The bundled archives, their model cards and the scripts that train them."""
