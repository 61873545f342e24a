@echo off
rem Set up .venv if need be, and run the digits demo into report.html. Arguments go to `tensorbus run`.
setlocal
call "%~dp0environment.cmd" report
if errorlevel 1 exit /b 2
"%VENV%\Scripts\python.exe" -m tensorbus run "%ROOT%\configs\demo.yaml" --report "%ROOT%\report.html" %*
