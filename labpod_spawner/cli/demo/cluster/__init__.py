"""`demo --kubernetes`: a private cluster of one node, with simulated GPU resources."""
