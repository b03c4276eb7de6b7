/* Stands in for the static part of MSVC's runtime. The rest is in Microsoft's DLLs. */
typedef void (*Initialiser)(void);

void _initterm(const Initialiser* first, const Initialiser* last);
int _configure_narrow_argv(int mode);
int* __p___argc(void);
char*** __p___argv(void);
void exit(int status);
void free(void* memory);

#ifdef PROGRAM
int main(int count, char** words);
void construct(void);

void mainCRTStartup(void) {
  _configure_narrow_argv(1);
  construct();
  exit(main(*__p___argc(), *__p___argv()));
}
#else
/* The linker sorts the constructors of globals between these two. */
#pragma section(".CRT$XCA", read)
#pragma section(".CRT$XCZ", read)
__declspec(allocate(".CRT$XCA")) const Initialiser first_constructor = 0;
__declspec(allocate(".CRT$XCZ")) const Initialiser last_constructor = 0;

void construct(void) { _initterm(&first_constructor, &last_constructor); }

int _DllMainCRTStartup(void* module, unsigned reason, void* reserved) {
  if (reason == 1) construct();
  return 1;
}

/* What compiled code refers to without asking. */
int _fltused;
unsigned long long __security_cookie = 0x2B992DDFA232;
void __security_check_cookie(unsigned long long cookie) {}
const void* type_info_vtable[1] __asm__("??_7type_info@@6B@");
void operator_delete(void* memory) __asm__("??3@YAXPEAX@Z");
void operator_delete(void* memory) { free(memory); }
void sized_delete(void* memory) __asm__("??3@YAXPEAX_K@Z");
void sized_delete(void* memory) { free(memory); }
#endif
