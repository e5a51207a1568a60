"""What we are measured against. No code here imports JAX or our packages."""
