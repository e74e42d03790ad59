"""A water network from an EPANET file as the plant. Everything is in metres, litres a second and seconds."""
