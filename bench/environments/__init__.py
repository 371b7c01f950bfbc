"""What the desktop, web and Gymnasium environments cost, and what small models learn in them."""
