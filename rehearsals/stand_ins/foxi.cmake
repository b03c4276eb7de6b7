# Stands in for foxi, with the one target that PyTorch links.
add_library(foxi_loader INTERFACE)
