"""What the Dirichlet and the Beta share, as a Beta is a Dirichlet over two classes."""
