// Package money stands in for a published module.
package money

import "fmt"

// Format writes cents with a decimal point.
func Format(cents int) string { return fmt.Sprintf("%d.%02d", cents/100, cents%100) }
