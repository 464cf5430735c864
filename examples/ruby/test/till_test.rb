require "test/unit"
require "racc/parser"
require_relative "../lib/till"

class TillTest < Test::Unit::TestCase
  def test_adds_up_prices
    assert_equal 405, Till.total(150, 255)
  end

  def test_the_native_extension_is_in_use
    assert_equal "c", Racc::Parser.racc_runtime_type
  end
end
