package files

import (
	"io"
	"strings"
	"sync"

	"catnap/guest/fault"
)

const maxEditedBytes = 4 << 20

// Edit mirrors GuestEdit in protocol/guest.ts.
type Edit struct {
	Old string `json:"old"`
	New string `json:"new"`
	All bool   `json:"all"`
}

// Edits that arrive together must each start from the last one's result.
var editing sync.Mutex

// Apply returns how many places it has changed.
func (e Edit) Apply(target Target) (count int, err error) {
	editing.Lock()
	defer editing.Unlock()
	var text strings.Builder
	err = Read(target, nil, func(extent Extent, content io.Reader) error {
		if extent.Size > maxEditedBytes {
			return fault.New(fault.TooLarge, "%q has more than %d bytes; change it with a command", target.Path, maxEditedBytes)
		}
		_, err := io.Copy(&text, content)
		return err
	})
	if err != nil {
		return 0, err
	}
	edited, count, err := e.on(text.String())
	if err == nil {
		_, err = Write(target, nil, userAttributesOf(target), strings.NewReader(edited))
	}
	return count, err
}

func userAttributesOf(target Target) map[string]string {
	status, _ := Stat(target, true) // a file that has just gone has none
	return userAttributes(status.Path)
}

// on lets a text with plain line ends stand for one with Windows's, which nobody can see in what they have read.
func (e Edit) on(text string) (string, int, error) {
	if strings.Count(text, "\r\n") == max(1, strings.Count(text, "\n")) && !strings.Contains(e.Old+e.New, "\r") {
		e.Old, e.New = strings.ReplaceAll(e.Old, "\n", "\r\n"), strings.ReplaceAll(e.New, "\n", "\r\n")
	}
	first, count := strings.Index(text, e.Old), strings.Count(text, e.Old)
	switch {
	case e.Old == "" || count == 0:
		return "", 0, fault.New(fault.FileConflict, "the file does not have the text to replace; read it again, and copy the text exactly")
	case !e.All && strings.Contains(text[first+1:], e.Old):
		return "", 0, fault.New(fault.FileConflict, "the text to replace is in more than one place; give more of its surroundings, or replace all")
	case len(text)+count*(len(e.New)-len(e.Old)) > 2*maxEditedBytes:
		return "", 0, fault.New(fault.TooLarge, "the result would have more than %d bytes; change the file with a command", 2*maxEditedBytes)
	}
	return strings.ReplaceAll(text, e.Old, e.New), count, nil
}
