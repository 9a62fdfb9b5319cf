"""Reading, writing, converting and inspecting data sets."""
