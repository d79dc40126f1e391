"""What `fit --anchor` adds to a fit: the tests of its anchors, the error of the link, and the bank."""
