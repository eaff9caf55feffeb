"""USB ports and transfers, through libusb or USB/IP. Nothing here knows a vendor."""
