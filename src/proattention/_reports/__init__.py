"""From a run's records to figures and findings, and from those to text, pages and tables."""
