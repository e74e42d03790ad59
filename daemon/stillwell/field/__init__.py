"""Reading the plant: Modbus, MQTT, and assembling readings into samples."""
