"""Reading n-best lists as they arrive: ours, Moses's, fairseq's and plain text."""
