"""What runs in the controller's pod: it follows what belongs to no single node."""
