"""A sample stock-trading stack, with its checks, its workload and its faults."""
