"""What the page of `mousehive ui` asks for. Each function takes a checked request and returns JSON data.

A request says all that its answer depends on. What is kept between requests is only a cache.
"""
