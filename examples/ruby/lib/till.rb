module Till
  def self.total(*prices)
    prices.sum
  end
end
