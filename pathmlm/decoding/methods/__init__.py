"""The ways to write a text: in parallel, block by block, from left to right, by Gibbs sampling, and into gaps."""
