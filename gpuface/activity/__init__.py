"""What the driver is doing, from an image-text model: pictures and wordings become embeddings, and are compared."""
