"""When a gamma ray arrived, from the stamps and the light of its channels."""
