// Package till adds up a basket.
package till

import money "modules.example/Money"

// Total is the sum of prices in cents, as a receipt shows it.
func Total(prices ...int) string {
	sum := 0
	for _, price := range prices {
		sum += price
	}
	return money.Format(sum)
}
