"""All that knows about decoders: finding their cache, converting them, generating text and timing it."""
