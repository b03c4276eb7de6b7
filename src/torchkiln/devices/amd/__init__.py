"""AMD's GPUs. Their code is judged, and nothing is built for them."""
