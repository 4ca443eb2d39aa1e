"""What a fit returns: labelled, lazy views of the numerical layers."""
