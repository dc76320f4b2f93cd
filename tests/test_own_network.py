from examples import own_network


def test_a_ten_line_module_wins_95_percent_of_duels(optimised):
    assert own_network.main() >= 0.95
