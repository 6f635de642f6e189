"""Writing `meta.authorize`: what gov adopt and gov allow share."""
