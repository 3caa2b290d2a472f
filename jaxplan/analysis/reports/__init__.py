"""Reports, each a self-contained HTML page that works offline."""
