"""What an RBF SVM is linear in: the kernel against support vectors, or features that approximate it."""
