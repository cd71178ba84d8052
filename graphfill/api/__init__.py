"""What `import graphfill` offers. The command line calls only this."""
