"""What `refreshctl` runs on a person's machine. None of it is deployed to Azure."""
