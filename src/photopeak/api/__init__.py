"""One function per command. Only this layer and the studies join the stages."""
