"""What travels over a network: registers, payloads and messages, and the sockets that carry them."""
