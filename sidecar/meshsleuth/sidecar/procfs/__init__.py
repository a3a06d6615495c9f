"""Read a service's processes, cgroup and files from outside its container."""
