"""For the back end `gpu`: PTX and launch plans."""
