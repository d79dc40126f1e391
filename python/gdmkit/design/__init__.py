"""From options to a description of the model, and from that to designs for the engine."""
