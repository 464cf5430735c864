module shop.example/till

go 1.22

require modules.example/Money v1.0.0
