"""IDs and names that a URL or a page could get wrong."""

ODD_IDS = ["a/b", "two words", "犬/猫?#", "007", "7", "100%2F", "line\nbreak", "x/similar", "9007199254740993"]
MARKUP = '<script>window.ran = 1</script><img src=x onerror="window.ran = 1"> &amp; $5 to $9'
NAMES = [MARKUP, "抹茶ラテ", "Café au lait", "", "長い名前" * 40, "５～９", *(f"Thing {item}" for item in range(6, 40))]
