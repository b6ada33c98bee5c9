"""The compiler: read a loop nest, decide what is legal, derive its space, emit its source."""
