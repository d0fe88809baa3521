"""Newton's method, and the maxima that lie on an edge, at infinity or on another peak."""
