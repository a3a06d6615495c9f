"""What we ask of the kernel: addresses, sockets, tracked connections and nftables."""
