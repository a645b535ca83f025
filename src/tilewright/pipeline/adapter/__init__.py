"""All that joins the pipeline to Snakemake. The rules in workflow/ only wire up what is here."""
