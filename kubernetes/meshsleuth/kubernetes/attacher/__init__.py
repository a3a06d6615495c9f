"""What runs in the attacher's pod on each node, which sees the node's processes."""
