"""An index of imagery: finding its sources, building it, and searching it by words, by example or by place."""
