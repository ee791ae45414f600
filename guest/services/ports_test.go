package services

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestOnlyTheLocalPortOfAListeningSocketCounts(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	ports := []int{1, 10, 0x50, 0x1F50, 0x5000, 0xFFFF}
	for range 500 {
		table, listening := "  sl  local_address rem_address   st tx_queue rx_queue\n\n", map[int]bool{}
		address := []string{"0100007F", "00000050", "00000000000000000000000001001F50"}[random.IntN(3)]
		for row := range random.IntN(6) {
			local, remote, state := ports[random.IntN(len(ports))], ports[random.IntN(len(ports))], []int{1, 6, 10}[random.IntN(3)]
			table += fmt.Sprintf("%4d: %s:%04X %s:%04X %02X 00000000:00000000 00:00000000\n", row, address, local, address, remote, state)
			listening[local] = listening[local] || state == 10
		}
		for _, port := range ports {
			if listsListener(strings.NewReader(table), port) != listening[port] {
				t.Fatalf("port %d listens: %t in\n%s", port, listening[port], table)
			}
		}
	}
}
