/* This library exists for what it links. MSVC writes no import library without an export. */
int torch_links_only(void) { return 0; }
